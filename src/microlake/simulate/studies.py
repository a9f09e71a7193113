"""Write complete study directories of simulated data with known ground truth."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from microlake.arrays import Floats, GreyImage
from microlake.formats.media.video_writer import write_video
from microlake.kinetics.arrhenius import GAS_CONSTANT_KJ_MOL_K, ZERO_CELSIUS_K
from microlake.simulate.micrographs import simulate_micrograph
from microlake.simulate.stills import simulate_particles
from microlake.simulate.videos import simulate_video

PIXEL_SIZE_UM = 4.0
FRAME_INTERVAL_S = 5.0
# The setting `kinetics.k`.
SATURATION_INDEX = 0.1
ACTIVATION_ENERGY_KJ_MOL = 220.0


def _compute_diffusivity_m2_s(temperature_c: float) -> float:
    """Return the Arrhenius diffusivity at `temperature_c`, which is 4e-10 m²/s at 1500 °C."""
    delta_per_k = 1 / (temperature_c + ZERO_CELSIUS_K) - 1 / (1500 + ZERO_CELSIUS_K)
    return 4e-10 * math.exp(-ACTIVATION_ENERGY_KJ_MOL / GAS_CONSTANT_KJ_MOL_K * delta_per_k)


def _compute_diameters_um(initial_um: float, temperature_c: float) -> Floats:
    """Return one diameter per frame under the invariant-field law, to 112% of the lifetime."""
    diffusivity_m2_s = _compute_diffusivity_m2_s(temperature_c)
    duration_s = (initial_um / 2e6) ** 2 / (2 * SATURATION_INDEX * diffusivity_m2_s)
    time_s = np.arange(0, 1.12 * duration_s, FRAME_INTERVAL_S)
    return np.asarray(initial_um * np.sqrt(np.maximum(1 - time_s / duration_s, 0)))


def write_run(
    path: Path,
    diameters_px: Floats,
    shape: tuple[int, int],
    seed: int,
    labelled_frames: Collection[int] = (),
) -> None:
    """Write a video to `path`, and the masks of `labelled_frames` to labels/ in its directory."""
    label_directory = path.parent / "labels" / path.stem

    def generate_images() -> Iterator[GreyImage]:
        for frame, (image, mask) in enumerate(simulate_video(diameters_px, shape, seed)):
            if frame in labelled_frames:
                save_png(label_directory / f"{frame:06d}.png", mask * np.uint8(255))
            yield image

    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, generate_images(), 1 / FRAME_INTERVAL_S)


def save_png(path: Path, image: GreyImage) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def write_dissolution_study(directory: Path) -> str:
    """Write two unlabelled runs at each of three temperatures, and describe the ground truth."""
    rows = ["file,temperature_c"]
    for seed, temperature_c in enumerate((1450, 1450, 1500, 1500, 1550, 1550)):
        name = f"{temperature_c}-{'ab'[seed % 2]}.avi"
        diameters_um = _compute_diameters_um(360 + 13 * seed, temperature_c)
        write_run(directory / name, diameters_um / PIXEL_SIZE_UM, (384, 512), seed)
        rows.append(f"{name},{temperature_c}")
    settings = f"analysis: dissolution\npixel_size_um: {PIXEL_SIZE_UM}\n"
    _write_metadata(directory, f"{settings}kinetics: {{k: {SATURATION_INDEX}}}", rows)
    return (
        f"invariant_field with D = {_compute_diffusivity_m2_s(1500):.2e} m²/s at 1500 °C and "
        f"Q = {ACTIVATION_ENERGY_KJ_MOL:g} kJ/mol."
    )


def write_particles_study(directory: Path) -> str:
    """Write four images of a powder, two with masks, and describe the ground truth."""
    diameters_px: list[float] = []
    for seed in range(4):
        image, labels = simulate_particles((384, 512), seed)
        save_png(directory / f"powder-{seed + 1}.png", image)
        if seed < 2:
            save_png(directory / "labels" / f"powder-{seed + 1}.png", (labels > 0) * np.uint8(255))
        border_labels = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1], [0]])
        areas = np.delete(np.bincount(labels.ravel()), border_labels)
        diameters_px += list(2 * np.sqrt(areas[areas > 0] / np.pi))
    _write_metadata(directory, "analysis: particles\npixel_size_um: 0.5\nparticles: {steps: 100}")
    median_um = 0.5 * np.median(diameters_px)
    return f"{len(diameters_px)} whole particles with a median diameter of {median_um:.1f} µm."


def write_microstructure_study(directory: Path) -> str:
    """Write five fields (one labelled) for each of three specimens, and describe the truth."""
    rows = ["file,specimen"]
    mean_fractions, offsets = {"A": 0.12, "B": 0.2, "C": 0.36}, (0, -0.02, 0.025, 0.01, -0.015)
    for index, (specimen, mean) in enumerate(mean_fractions.items()):
        for field, offset in enumerate(offsets, 1):
            image, phases = simulate_micrograph((384, 512), mean + offset, 10 * index + field)
            save_png(directory / (name := f"heat-{specimen}-{field}.png"), image)
            if field == 1:
                save_png(directory / "labels" / name, phases)
            rows.append(f"{name},Heat {specimen}")
    settings = (
        "phases: [martensite, bainite]\npixel_size_um: 0.2\n"
        "limits: {bainite: {min_percent: 2, max_percent: 20, max_field_percent: 35}}\n"
        "microstructure: {backbone: null}  # the demo downloads nothing"
    )
    _write_metadata(directory, settings, rows)
    summaries = (f"Heat {name} has {mean:.0%} bainite" for name, mean in mean_fractions.items())
    return ", ".join(summaries) + "."


def _write_metadata(directory: Path, settings: str, sample_rows: Collection[str] = ()) -> None:
    (directory / "study.yaml").write_text(settings + "\n", encoding="utf-8")
    if sample_rows:
        (directory / "samples.csv").write_text("\n".join(sample_rows) + "\n", encoding="utf-8")
