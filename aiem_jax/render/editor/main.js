// Connects the parts, and starts the page.

function setUpPlayer() {
  const follow = () => {
    followPlayhead();
    revealPlayhead();
  };
  const followEveryFrame = () => {
    follow();
    if (!video.paused) requestAnimationFrame(followEveryFrame);
  };
  video.addEventListener("play", followEveryFrame);
  video.addEventListener("seeking", follow);
  for (const name of ["play", "pause", "emptied", "ratechange"])
    video.addEventListener(name, drawCommands);
  // The player's own controls would hide part of the picture, and would take the keys.
  video.onpointerenter = () => (video.controls = true);
  video.onpointerleave = ({ pointerType }) => (video.controls = pointerType !== "mouse");
  video.onfocus = () => video.blur();
}

function setUpFields() {
  const [sentence, group] = [byId("sentence"), byId("group")];
  sentence.onfocus = () => {
    video.pause();
    isPicked = true; // so that the selection stays while its label is typed
  };
  sentence.onchange = () => (oneLine(sentence.value) ? reword(oneLine(sentence.value)) : draw());
  group.onfocus = () => group.select();
  group.onchange = andDraw(() => current.change({ group: oneLine(group.value) }), "Set the group.");
  // What is being typed is taken before a click selects something else, or the page is left.
  const finishTyping = ({ target }) =>
    target === document.activeElement || document.activeElement.blur();
  document.addEventListener("pointerdown", finishTyping, true);
  window.addEventListener("beforeunload", finishTyping);
  // A clicked button does not keep the focus, or Space would press it again.
  document.addEventListener(
    "click",
    ({ detail, target }) => detail && target.closest("button, [type=checkbox]")?.blur(),
  );
}

function setUpStorage() {
  window.addEventListener("storage", ({ key }) => {
    const own = labellings.find(({ storageName }) => storageName === key); // edited in another tab
    own?.load();
    if (own) draw();
  });
  window.addEventListener("beforeunload", (leaving) => {
    if (labellings.some((own) => !own.isStored)) leaving.preventDefault();
  });
}

function start() {
  if (isIndex) setUpVideos();
  setUpVideoCommands();
  setUpEventCommands();
  setUpDraftCommands();
  setUpViewCommands();
  setUpTimeline();
  setUpPlayer();
  setUpFields();
  setUpStorage();
  document.addEventListener("keydown", pressKey);
  const unchecked = labellings.find(({ state }) => !state.checked);
  openVideo(arriveAt(labellings) ?? unchecked ?? labellings[0]);
  // On a server, a page and its index share their storage, and the page stays where it is.
  if (!isIndex && current.draft.index && location.protocol === "file:") goToIndex(current);
}

if (window.name === ASKED) answerFor(drafts, isIndex ? () => true : ownMedia);
else start();
