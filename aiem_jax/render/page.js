"use strict";
const video = document.querySelector("video");
const timeline = document.getElementById("timeline");
const cards = document.getElementById("cards");
const duration = Number(timeline.dataset.duration);
const spans = [...document.querySelectorAll("[data-start]")].map((element) => ({
  element,
  start: Number(element.dataset.start),
  end: Number(element.dataset.end),
}));

function show() {
  const time = video.currentTime;
  document.getElementById("playhead").style.left = `${Math.min(time / duration, 1) * 100}%`;
  timeline.setAttribute("aria-valuenow", time.toFixed(1));
  let changed = false;
  for (const { element, start, end } of spans) {
    const playing = start <= time + 1e-3 && time + 1e-3 < end;
    if (playing !== element.classList.contains("playing")) changed = true;
    element.classList.toggle("playing", playing);
  }
  if (!changed) return;
  const sentences = [...cards.querySelectorAll(".playing .sentence")];
  document.getElementById("now").textContent = sentences.map((p) => p.textContent).join("\n");
  const card = cards.querySelector(".playing");
  if (card && !cards.matches(":hover")) {
    const top = card.offsetTop - (cards.clientHeight - card.offsetHeight) / 2;
    cards.scrollTo({ top, behavior: "smooth" });
  }
}

function seek(time) {
  video.currentTime = Math.min(Math.max(time, 0), duration);
  show();
}

function seekToPointer(event) {
  const box = timeline.getBoundingClientRect();
  seek(((event.clientX - box.left) / box.width) * duration);
}

function seekToCard(event) {
  const card = event.target.closest(".card");
  if (card) seek(Number(card.dataset.start));
}

timeline.addEventListener("click", seekToPointer);
timeline.addEventListener("pointermove", (event) => event.buttons === 1 && seekToPointer(event));
timeline.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!step) return;
  event.preventDefault();
  seek(video.currentTime + (step * duration) / 50);
});
cards.addEventListener("click", seekToCard);
cards.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  seekToCard(event);
});
video.addEventListener("timeupdate", show);
show();
