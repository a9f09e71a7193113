const { columns, rows, imagePaths, storageKey } = JSON.parse(document.querySelector("#data").text);
const points = rows.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]])));
const pending = points.filter((point) => (point.phase ?? "?") === "?" && point.image in imagePaths);
const answerButtons = document.querySelectorAll("[data-answer]");
const status = document.querySelector("#status");
// Canvas pixels per image pixel.
const zooms = { context: 1, detail: 5 };
let isDrawn = false;
let hasUnsavedAnswers = false;

function useStorage(callback) {
  try {
    return callback(localStorage);
  } catch {
    // Without storage, the answers last until the page is closed.
    return null;
  }
}

const storedAnswers = useStorage((storage) => JSON.parse(storage.getItem(storageKey)));
storedAnswers?.forEach((answer, i) => (pending[i].phase = answer));
let index = [...pending, {}].findIndex((point) => !point.phase);

function drawView(id, image, point) {
  const canvas = document.getElementById(id);
  const [context, centre, zoom] = [canvas.getContext("2d"), canvas.width / 2, zooms[id]];
  const [left, top] = [point.x_px, point.y_px].map((px) => centre - (px + 0.5) * zoom);
  context.drawImage(image, left, top, image.width * zoom, image.height * zoom);
  context.beginPath();
  for (const [x, y] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    context.moveTo(centre + 7 * x, centre + 7 * y);
    context.lineTo(centre + 36 * x, centre + 36 * y);
  }
  for (const [strokeStyle, lineWidth] of [["black", 5], ["yellow", 3]]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke();
  }
}

function showPoint(newIndex) {
  index = Math.max(0, Math.min(newIndex, pending.length));
  const point = pending[index];
  const progress = `${pending.filter((other) => other.phase).length} of ${pending.length} answered`;
  isDrawn = false;
  for (const id in zooms) document.getElementById(id).getContext("2d").reset();
  for (const button of answerButtons) button.ariaPressed = button.dataset.answer === point?.phase;
  status.textContent = point
    ? `Point ${point.point} in ${point.file}. ${progress}.`
    : `${progress}. Press Save.`;
  if (!point) return;
  const [image, path] = [new Image(), imagePaths[point.image]];
  image.onload = () => {
    if (point !== pending[index]) return;
    for (const id in zooms) drawView(id, image, point);
    isDrawn = true;
  };
  image.onerror = () => (status.textContent = `${path} is missing. Keep it beside this page.`);
  image.src = path.split("/").map(encodeURIComponent).join("/");
}

function recordAnswer(answer) {
  if (!isDrawn) return;
  pending[index].phase = answer;
  hasUnsavedAnswers = true;
  useStorage((storage) => storage.setItem(storageKey, JSON.stringify(pending.map((p) => p.phase))));
  showPoint(index + 1);
}

function formatCell(value) {
  // The apostrophe keeps a spreadsheet from evaluating the text.
  const text = String(value ?? "").replace(/^\s*[=+\-@]/, "'$&");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function saveTable() {
  const lines = [columns, ...points.map(Object.values)].map((row) => row.map(formatCell).join());
  const text = lines.join("\n") + "\n";
  const blob = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  const link = { href: URL.createObjectURL(blob), download: "points.csv" };
  Object.assign(document.createElement("a"), link).click();
  hasUnsavedAnswers = false;
}

for (const button of answerButtons) button.onclick = () => recordAnswer(button.dataset.answer);
document.querySelector("#back").onclick = () => showPoint(index - 1);
document.querySelector("#next").onclick = () => showPoint(index + 1);
document.querySelector("#save").onclick = saveTable;
addEventListener("keydown", (event) => {
  // A key that is held down must not answer points that nobody has seen.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  [...document.querySelectorAll("[data-key]")].find((b) => b.dataset.key === event.key)?.click();
});
addEventListener("beforeunload", (event) => hasUnsavedAnswers && event.preventDefault());
showPoint(index);
