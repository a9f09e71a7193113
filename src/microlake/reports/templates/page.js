for (const video of document.querySelectorAll(".video:has(.frames)")) {
  const slider = video.querySelector("input[type=range]");
  const thumbnails = video.querySelectorAll(".thumbnail");
  const showFrame = () => thumbnails.forEach((thumbnail, index) => {
    thumbnail.classList.toggle("current", index === slider.valueAsNumber);
  });
  const selector = video.querySelector(".alternative") ? ".alternative" : "path[d^=M]";
  slider.value = [...thumbnails].findIndex((thumbnail) => thumbnail.querySelector(selector));
  slider.addEventListener("input", showFrame);
  showFrame();
}

for (const chart of document.querySelectorAll(".chart")) {
  const svg = new XMLSerializer().serializeToString(chart.querySelector("svg"));
  const link = chart.querySelector("a");
  link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  link.hidden = false;
}
