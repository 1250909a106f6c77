// Small helpers. The scripts of this folder are joined into one module, so they share their names.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const oneLine = (text) => text.replace(/[\s\x00-\x1f\x7f-\x9f]+/g, " ").trim();
const video = byId("video");

// Strings among the children become text, and never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Such as 1:05, 1:02:05 or 1:05.3.
function clock(seconds, decimals = 0) {
  const rounded = Number(Math.max(seconds, 0).toFixed(decimals));
  const hours = Math.floor(rounded / 3600);
  const minutes = String(Math.floor(rounded / 60) % 60);
  const rest = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${minutes.padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

const spanText = (event) => `${clock(event.start, 1)} – ${clock(event.end, 1)}`;
const labelText = (event) => event.sentence || "(no label)";

// Fills a datalist, from which a text field suggests.
function suggest(list, texts) {
  list.replaceChildren(...texts.map((text) => new Option("", text)));
}
