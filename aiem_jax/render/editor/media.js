// A page's video and thumbnails, and how a page and its folder's index talk to each other.
//
// A file on disk may not read another. It may open one in a hidden frame, and exchange messages.

// A file has no origin to address. On a server, messages go to the same site only.
const RECIPIENT = location.protocol === "file:" ? "*" : "/";
const PATIENCE_MS = 3000;
const ASKED = "aiem-asked"; // the name of the hidden frame

async function ownMedia() {
  const [thumbnails, base64] = byId("media").textContent.split("\n");
  const response = await fetch(`data:video/webm;base64,${base64}`);
  return { webm: await response.blob(), thumbnails: JSON.parse(thumbnails) };
}

// Gives the other file's answer. It answers only if it is there and has the draft with this key.
function ask(address, key, onSilence = () => {}) {
  const frame = Object.assign(element("iframe", ""), { name: ASKED, hidden: true, src: address });
  const { port1, port2 } = new MessageChannel();
  let waiting;
  frame.onload = () => {
    frame.contentWindow.postMessage(key, RECIPIENT, [port2]);
    waiting = setTimeout(onSilence, PATIENCE_MS);
  };
  document.body.append(frame);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => {
      clearTimeout(waiting);
      frame.remove();
      resolve(data);
    };
  });
}

function answerFor(drafts, answer) {
  window.addEventListener("message", async ({ data, origin, ports }) => {
    const isNeighbour = location.protocol === "file:" || origin === location.origin;
    if (isNeighbour && drafts.some(({ key }) => key === data)) ports[0].postMessage(await answer());
  });
}

// A page that was copied elsewhere gets no answer, and works alone. Edits that it has go along.
async function goToIndex(labelling) {
  const { index, key } = labelling.draft;
  await ask(index, key);
  const edits = labelling.state.time
    ? `/${encodeURIComponent(JSON.stringify(labelling.state))}`
    : "";
  location.replace(`${index}#${key}${edits}`);
}

// The video that the address names. It takes the edits that its page sent, if they are newer.
function arriveAt(labellings) {
  const [key, edits] = location.hash.slice(1).split("/");
  const labelling = labellings.find(({ draft }) => draft.key === key);
  if (labelling && edits) {
    const state = JSON.parse(decodeURIComponent(edits));
    if (state.time > labelling.state.time) labelling.change(state);
  }
  return labelling;
}
