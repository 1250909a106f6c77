// One video's labels: the model's draft, the user's edits, and their place in the browser's storage.
//
// A draft has title, name (in a table), key, duration, group, events and references. In a folder it
// also has `index`, the link from its page to the index, and `page`, the link back.
// A state has events, isDraft, checked, the time of its last change, the key of the draft that it
// began as, and a group if the user gave one.

const numbered = (events) => events.map((event, id) => ({ ...event, id }));

class Labelling {
  constructor(draft) {
    this.draft = draft;
    this.address = new URL(draft.page ?? "", location.href);
    // Escapes are undone, because a link and the address bar may spell one path differently.
    const path = this.address.pathname.replace(/%(..)/g, (_, hex) =>
      String.fromCharCode(`0x${hex}`),
    );
    // The events are no part of the name, so that a new model's draft does not hide the edits.
    this.storageName = JSON.stringify([
      "aiem-edits-1",
      path,
      draft.title,
      Math.round(draft.duration),
    ]);
    this.draftEvents = numbered(draft.events);
    this.load();
  }

  get events() {
    return this.state.events;
  }

  get group() {
    return this.state.group ?? this.draft.group;
  }

  get isEdited() {
    return !this.state.isDraft;
  }

  load() {
    let stored = null;
    try {
      stored = JSON.parse(localStorage.getItem(this.storageName));
    } catch {
      // The browser forbids storage. The first edit brings a warning.
    }
    this.state = { isDraft: true, checked: false, time: 0, ...stored };
    // Events that were neither edited nor checked give way to a newer draft.
    if (this.state.isDraft && !this.state.checked) Object.assign(this.state, this.asDrafted());
    this.past = [];
    this.future = [];
    this.isStored = true;
  }

  asDrafted() {
    return { events: this.draftEvents, isDraft: true, key: this.draft.key };
  }

  asReferenced() {
    return { events: numbered(this.draft.references[0]), isDraft: false, key: this.draft.key };
  }

  change(fields) {
    this.past.push(this.state);
    this.future = [];
    this.#become({ ...this.state, ...fields });
  }

  undo() {
    this.future.push(this.state);
    this.#become(this.past.pop());
  }

  redo() {
    this.past.push(this.state);
    this.#become(this.future.pop());
  }

  #become(state) {
    this.state = { ...state, time: Date.now() };
    try {
      localStorage.setItem(this.storageName, JSON.stringify(this.state));
      this.isStored = true;
    } catch {
      this.isStored = false; // the storage is full or forbidden
    }
  }
}
