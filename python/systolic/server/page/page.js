// The page of `systolic serve`. Whatever comes from a user or the server is set as text, never as markup.

const $ = (selector, root = document) => root.querySelector(selector);
const form = $("#request");
const TEXTS = ["prompt", "negative_prompt", "size"];
const NUMBERS = ["n", "steps", "guidance", "seed", "strength"];
const SHOWN = ["negative_prompt", "size", "seed", "steps", "guidance", "strength", "lora"];

let startImage = null; // a Blob
let running = null; // the AbortController of the request under way

function say(text, isError = false) {
  Object.assign($("#message"), { textContent: text, hidden: !text, className: isError ? "error" : "" });
}

const reporting = (action) => async (event) => {
  event?.preventDefault();
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") say(error.message, true);
  }
};

// The server

async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  $("#login").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "That is not the server's key." : "This server needs its key.");
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

// Yields the data of each server-sent event. EventSource cannot send a body or a key.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}

const dataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });

// The gallery, which the browser keeps in IndexedDB

const outcome = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open("systolic");
opening.onupgradeneeded = () => opening.result.createObjectStore("pictures", { keyPath: "id", autoIncrement: true });
const database = outcome(opening);
const store = async () => (await database).transaction("pictures", "readwrite").objectStore("pictures");

function element(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

function show(picture) {
  const { blob, settings } = picture;
  const figure = $("#picture").content.firstElementChild.cloneNode(true);
  const url = URL.createObjectURL(blob);
  Object.assign($("img", figure), { src: url, alt: settings.prompt ?? "A generated picture" });
  $(".prompt", figure).textContent = settings.prompt ?? "";
  const shown = { ...settings, lora: picture.fields.lora.join(", ") }; // The settings have the LoRAs' whole paths.
  for (const name of SHOWN.filter((each) => shown[each])) {
    $("dl", figure).append(element("dt", name.replace("_prompt", "")), element("dd", shown[name]));
  }
  Object.assign($(".save", figure), { href: url, download: `systolic-${picture.fields.seed}.png` });
  $(".reuse", figure).onclick = () => fillForm(picture.fields);
  $(".edit", figure).onclick = () => startFrom(blob);
  $(".delete", figure).onclick = reporting(async () => {
    figure.remove();
    URL.revokeObjectURL(url);
    await outcome((await store()).delete(picture.id));
  });
  $("#gallery").prepend(figure);
}

async function keep(event, fields) {
  const bytes = Uint8Array.from(atob(event.b64_json), (character) => character.charCodeAt(0));
  const blob = new Blob([bytes], { type: "image/png" });
  const picture = { blob, settings: event.settings, fields: { ...fields, seed: event.seed, n: undefined } };
  show(picture);
  try {
    picture.id = await outcome((await store()).add(picture));
  } catch {
    say("This browser cannot keep the pictures, so save those that you want.", true);
  }
}

// The form

const loraRows = () =>
  [...$("#loras").querySelectorAll("div")].map((row) => ({
    name: $("span", row).textContent,
    chosen: $("[type=checkbox]", row),
    strength: $("[type=number]", row),
  }));

function readForm() {
  const fields = {};
  for (const name of [...TEXTS, ...NUMBERS]) {
    const { value, disabled } = form.elements[name];
    if (!disabled && (value || name === "prompt")) fields[name] = NUMBERS.includes(name) ? Number(value) : value;
  }
  const chosen = loraRows().filter((row) => row.chosen.checked);
  return { ...fields, lora: chosen.map((row) => `${row.name}:${row.strength.value}`) };
}

function fillForm(fields) {
  for (const name of [...TEXTS, ...NUMBERS]) form.elements[name].value = fields[name] ?? "";
  for (const row of loraRows()) {
    const choice = fields.lora.find((each) => each.slice(0, each.lastIndexOf(":")) === row.name);
    row.chosen.checked = Boolean(choice);
    if (choice) row.strength.value = choice.slice(row.name.length + 1);
  }
}

function startFrom(blob) {
  startImage = blob;
  URL.revokeObjectURL($("#start img").src);
  if (blob) $("#start img").src = URL.createObjectURL(blob);
  if (blob !== $("#upload").files[0]) $("#upload").value = "";
  $("#start").hidden = form.elements.strength.disabled = !blob;
}

async function connect() {
  const [model] = (await (await call("v1/models")).json()).data;
  $("#model").textContent = model.id;
  const { prompt, negative_prompt, size, steps, guidance } = form.elements;
  for (const input of [size, steps, guidance]) input.placeholder = model.defaults[input.name] ?? "auto";
  guidance.disabled = !("guidance" in model.defaults);
  for (const input of [prompt, negative_prompt]) input.disabled = !model.accepts.includes(input.name);
  $("#upload").disabled = !model.accepts.includes("image");
  if (prompt.disabled) prompt.placeholder = "This model takes no prompt.";
  const rows = Object.entries(model.loras).map(([name, strength]) => {
    const row = $("#lora").content.firstElementChild.cloneNode(true);
    $("span", row).textContent = name;
    $("[type=number]", row).value = strength;
    return row;
  });
  $("#loras").replaceChildren($("#loras legend"), ...rows);
  $("#loras").hidden = !rows.length;
  form.hidden = false;
  say("");
}

// A request

function setRunning(controller) {
  running = controller;
  $("#generate").disabled = Boolean(controller);
  $("#cancel").disabled = $("#work").hidden = !controller;
  $("#preview").hidden = true;
  $("#status").textContent = "Starting";
  $("progress").removeAttribute("value");
}

function showProgress({ step, steps, b64_json }) {
  $("#status").textContent = step < steps ? `Step ${step} of ${steps}` : "Decoding";
  $("progress").value = step / steps;
  if (b64_json) Object.assign($("#preview"), { src: `data:image/jpeg;base64,${b64_json}`, hidden: false });
}

async function generate() {
  const fields = readForm();
  const body = { ...fields, progress: true, image: startImage && (await dataUrl(startImage)) };
  const path = body.image ? "v1/images/edits" : "v1/images/generations";
  let made = 0;
  const response = await call(path, { method: "POST", body: JSON.stringify(body), signal: running.signal });
  for await (const event of events(response)) {
    const kind = event.type.split(".").pop();
    if (kind === "error") throw new Error(event.error.message);
    if (kind === "queued") $("#status").textContent = `Number ${event.position} in the queue`;
    if (kind === "progress") showProgress(event);
    if (kind === "completed") {
      say(event.notes.join(". "));
      await keep(event, fields);
      made += 1;
    }
  }
  if (!made) throw new Error("The server closed the connection before the picture was done.");
}

form.onsubmit = reporting(async () => {
  if (running) return;
  say("");
  setRunning(new AbortController());
  await generate().finally(() => setRunning(null));
});
form.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
$("#cancel").onclick = () => running.abort();
$("#upload").onchange = () => startFrom($("#upload").files[0] ?? null);
$("#start button").onclick = () => startFrom(null);
$("#login").onsubmit = reporting(() => {
  sessionStorage.setItem("key", $("#key").value.trim());
  return connect();
});

startFrom(null);
await reporting(connect)();
await reporting(async () => (await outcome((await store()).getAll())).forEach(show))();
