"""Small simulated studies, in the tables that the lake declares."""

from dataclasses import asdict
from importlib import import_module
from types import SimpleNamespace

import cv2
import numpy as np
import polars as pl
import pytest

from microlake.kinetics.alignment import average_aligned_curves
from microlake.kinetics.constants import Kinetics
from microlake.kinetics.fits import fit_laws
from microlake.kinetics.pooling import list_activation_energies
from microlake.microstructure.evidence import MapEvidence
from microlake.microstructure.recipe import Limit
from microlake.microstructure.specimens import assess_specimen
from microlake.reports.content import ModelSummary, ReportContent
from microlake.reports.images import AnnotatedImage
from microlake_lake.tables import bronze, gold, kinetics, morphology

STARTER_MODEL = ModelSummary("starter", "3f2a", True, False, "", {})
DEFAULT_RESULT = {
    "specimen": "a",
    "pixel_size_um": 2.0,
    "pixel_aspect": 1.0,
    "pixel_size_origin": "settings",
    "flagged": False,
    "flags": [],
    "exclude": False,
    "sha256": "0123456789abcdef" * 4,
}
DIFFUSIVITY = {1450: 1.956394e-10, 1500: 3.2e-10, 1550: 5.094745e-10, None: 3.2e-10}
PHASES = ["martensite", "bainite"]


def create_content(analysis, tables, images, model=STARTER_MODEL, phases=()):
    tables = {"rejects": bronze.REJECTS.from_rows([])} | tables
    provenance = {"microlake": "0.1.0", "Command": "microlake run study"}
    return ReportContent(
        "study",
        import_module(f"microlake.reports.{analysis}").LAYOUT,
        tables,
        images,
        list(phases),
        model,
        provenance,
        [],
        300,
    )


def draw_discs(source, frame, circles):
    image = np.full((240, 320), 170, np.uint8)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    for x, y, diameter in circles:
        cv2.circle(image, (round(x), round(y)), round(diameter / 2), 60, -1)
    circle = np.column_stack([np.cos(angles), np.sin(angles)]) / 2
    return AnnotatedImage(
        source, frame, image, [circle * diameter + (x + 0.5, y + 0.5) for x, y, diameter in circles]
    )


def simulate_curve(rng, temperature, frame_count):
    """Return times, diameters and statuses under the invariant field law, with k = 0.1."""
    initial_um = rng.uniform(370, 440)
    duration = (initial_um / 2e6) ** 2 / (0.2 * DIFFUSIVITY[temperature])
    time = np.linspace(0, 1.05 * duration, frame_count)
    diameter = initial_um * np.sqrt(np.maximum(1 - time / duration, 0))
    status = np.where(diameter > 0, "measured", "dissolved").astype(object)
    status[[7, 8, 20]], status[12] = "uncertain", "manual"
    return time, diameter * rng.normal(1, 0.004, frame_count), status


def create_dissolution(
    runs=None, frame_count=80, pixel_size_um=2.0, is_timed=True, k=0.1, overrides=None
):
    """`runs` maps each source to its series and temperature, `overrides` to its other values."""
    runs = runs or {
        f"t{temperature_c}_{repeat}.avi": (None, temperature_c)
        for temperature_c in (1450, 1500, 1550)
        for repeat in "ab"
    }
    rng = np.random.default_rng(0)
    results, curves, fits, images, repeats = [], [], [], [], {}
    for source, (series, temperature) in runs.items():
        time, diameter, status = simulate_curve(rng, temperature, frame_count)
        run = {"source": source, "series": series, "temperature_c": temperature}
        values = {
            "pixel_size_um": pixel_size_um,
            "pixel_size_origin": "settings" if pixel_size_um else "none",
        }
        values |= {"clock": "frame_interval_s" if is_timed else "none", "frames": frame_count}
        values |= {"duration_s": time[-1] if is_timed else None}
        values |= {"sha256": f"{DEFAULT_RESULT['sha256'][:56]}{len(results):08x}"}
        results.append(DEFAULT_RESULT | run | values | (overrides or {}).get(source, {}))
        columns = {
            "frame": np.arange(frame_count),
            "diameter_px": diameter / 2,
            "status": list(status),
        }
        is_usable = np.isin(status, ["measured", "manual"])
        is_calibrated = bool(is_timed and pixel_size_um)
        columns |= {"fitted": is_usable, "file_frame": np.arange(frame_count)}
        columns |= {"time_s": time} if is_timed else {}
        columns |= (
            {"diameter_um": diameter, "diameter_smooth_um": diameter} if pixel_size_um else {}
        )
        constants = {"source": source, "file": source, "zoom": 1.0, "pixel_size_um": pixel_size_um}
        curves.append(gold.DISSOLUTION_CURVES.from_columns(columns, **constants))
        for fit in fit_laws(
            time[is_usable], diameter[is_usable], Kinetics(k=k), None, is_calibrated
        ):
            row = asdict(fit) | run | {"initial_diameter_px": (fit.initial_diameter_um or 0) / 2}
            missing_suffixes = ("_s",) * (not is_timed) + ("_um",) * (not pixel_size_um)
            fits.append({name: row[name] for name in row if not name.endswith(missing_suffixes)})
        if is_calibrated:
            repeats.setdefault((series, temperature), []).append((time, diameter))
        for frame in np.linspace(0, frame_count - 1, 12).astype(int).tolist():
            size = diameter[frame] / 2
            images.append(draw_discs(source, frame, [(160, 120, size)] if size else []))
    summary = [
        kinetics.DISSOLUTION_SUMMARY.from_columns(
            average_aligned_curves(group, 300), series=series, temperature_c=temperature
        )
        for (series, temperature), group in repeats.items()
    ]
    fitted = kinetics.DISSOLUTION_KINETICS.from_rows(fits)
    results = gold.RESULTS.from_rows(results)
    tables = {
        "results": results,
        "dissolution_curves": pl.concat(curves),
        "dissolution_kinetics": fitted,
        "dissolution_summary": pl.concat([kinetics.DISSOLUTION_SUMMARY.from_rows([]), *summary]),
        "activation_energies": compute_energies(fitted, results),
        "agreement": gold.AGREEMENT.from_rows([]),
    }
    return create_content("dissolution", tables, images)


def compute_energies(fits, results):
    return kinetics.ACTIVATION_ENERGIES.from_rows(list_activation_energies(fits, results))


def create_particles(stills):
    """`stills` maps each source to its specimen, pixel size and diameters in pixels.

    Every still also holds one large particle that touches the border.
    """
    results, rows, images = [], [], []
    for source, (specimen, pixel_size_um, diameters) in stills.items():
        origin = "tags" if pixel_size_um else "none"
        values = {"specimen": specimen, "pixel_size_um": pixel_size_um, "pixel_size_origin": origin}
        results.append(DEFAULT_RESULT | values | {"source": source})
        for diameter, touches_border in [*((size, False) for size in diameters), (999, True)]:
            size = {
                "diameter_px": diameter,
                "diameter_um": pixel_size_um and pixel_size_um * diameter,
            }
            rows.append(size | {"source": source, "touches_border": touches_border})
        if len(images) < 6:
            circles = [
                (60 + 65 * index, 70 + 90 * (index % 2), diameter)
                for index, diameter in enumerate(diameters[:4])
            ]
            images.append(draw_discs(source, None, circles))
    tables = {
        "results": gold.RESULTS.from_rows(results),
        "particles": gold.PARTICLES.from_rows(rows),
    }
    return create_content("particles", tables, images)


def create_microstructure(specimens, phases=PHASES, rejected=0, **limits):
    """`specimens` maps each name to its fields' percentages of the second phase."""
    rng, results, fractions, rows, images = np.random.default_rng(0), [], [], [], []
    for specimen, percentages in specimens.items():
        field_fractions = np.array(percentages) / 100
        for index, field_fraction in enumerate(field_fractions):
            names = {"source": f"{specimen}/field{index}.tif", "specimen": specimen}
            results.append(DEFAULT_RESULT | names)
            for phase, fraction in zip(phases, (1 - field_fraction, field_fraction), strict=True):
                fractions.append(names | {"phase": phase, "fraction": fraction, "status": "manual"})
            if len(images) < 4:
                noise = cv2.GaussianBlur(rng.random((240, 320)), (0, 0), 9)
                phase_map = (noise < np.quantile(noise, field_fraction)).astype(np.uint8)
                image = (rng.normal(130, 18, phase_map.shape) - 30 * phase_map).astype(np.uint8)
                phase_map[210:] = 255
                images.append(
                    AnnotatedImage(
                        names["source"], None, image, [], phase_map, [(210, 0, 240, 320)]
                    )
                )
        counts = {"fields": len(field_fractions), "fields_total": len(field_fractions) + rejected}
        counts["fields_flagged"] = 0
        for phase, phase_fractions, limit in zip(
            phases, (1 - field_fractions, field_fractions), ({}, limits), strict=True
        ):
            maps = MapEvidence(phase_fractions, np.column_stack([phase_fractions] * 2), None)
            row = asdict(assess_specimen(maps, Limit(**limit), None, ["Rejected."] * rejected))
            del row["worst_index"]
            errors = {"model_bias": 0.0, "model_error": 0.0}
            rows.append(row | counts | limit | errors | {"specimen": specimen, "phase": phase})
    tables = {
        "results": gold.RESULTS.from_rows(results),
        "phase_fractions": gold.PHASE_FRACTIONS.from_rows(fractions),
        "specimens": gold.SPECIMENS.from_rows(rows),
        "specimen_morphology": morphology.SPECIMEN_MORPHOLOGY.from_rows([]),
    }
    metrics = {"accuracy": 0.91, "mean_iou": 0.78, "fraction_error": 0.021}
    metrics |= {f"recall/{phases[1]}": 0.853, f"fraction_bias/{phases[1]}": -0.012}
    model = ModelSummary("steel", "2", False, True, "Three folds of whole images.", metrics)
    return create_content("microstructure", tables, images, model, phases)


@pytest.fixture(scope="session")
def studies():
    return SimpleNamespace(
        create_dissolution=create_dissolution,
        create_particles=create_particles,
        create_microstructure=create_microstructure,
    )


@pytest.fixture(scope="session")
def dissolution_content():
    return create_dissolution()
