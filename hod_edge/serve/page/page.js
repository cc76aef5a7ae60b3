// Names and messages are only ever set as textContent, so they stay text.

const STATUS_MS = 1000, FRAME_MS = 200, PATIENCE_MS = 5000, PAGE = 24;
const STATES = {
  ok: ["Watching", "good"], alarm: ["Alarm", "bad"], starting: ["Starting", "warn"],
  stalled: ["Stalled", "warn"], frozen: ["Frozen", "warn"], offline: ["Offline", "warn"],
  unknown: ["Unknown", "warn"],
};
const REASONS = {
  object: "Something in view", covered: "Camera covered", blurred: "Camera blurred",
  moved: "Camera moved",
};
const CHALLENGES = { blank: "Blank frames", foreign: "Foreign scenes", altered: "Altered images" };

const $ = (selector, within = document) => within.querySelector(selector);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
// Not relative: a browser refuses that if the page's own address holds a password.
const address = (path) => new URL(path, location.origin + location.pathname).href;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const reason = (key) => REASONS[key] ?? "Unfamiliar view";
const scores = ({ score, threshold }) =>
  score === null ? "" : `Score ${score.toPrecision(3)}, threshold ${threshold.toPrecision(3)}`;

let cameras = [], count = PAGE, changes = 0;

function say(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a selection would be lost
}

async function ask(path, options = { signal: AbortSignal.timeout(PATIENCE_MS) }) {
  const response = await fetch(address(path), options);
  const answer = await response.json().catch(() => {
    throw new Error(`The server answered ${response.status} ${response.statusText}.`);
  });
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// One card for each item, in order. Cards are kept, with their pictures and focus.
function fill(list, template, items, key, show, begin) {
  const old = new Map([...list.children].map((card) => [card.dataset.key, card]));
  items.forEach((item, place) => {
    const card = old.get(item[key]) ?? template.content.firstElementChild.cloneNode(true);
    if (list.children[place] !== card) list.insertBefore(card, list.children[place] ?? null);
    card.dataset.key = item[key];
    card.item = item;
    show(card, item);
    if (!old.delete(item[key])) begin(card);
  });
  old.forEach((card) => card.remove());
}

function showCamera(card, camera) {
  const [state, tone] = STATES[camera.state];
  card.dataset.tone = tone;
  say($(".name", card), camera.camera);
  say($(".state", card), state);
  say($(".problem", card), camera.problem ?? "");
  const flagged = camera.score > camera.threshold, seeing = !camera.problem;
  say($(".seen", card), seeing ? (flagged ? reason(camera.reason) : camera.label) : "Not watching");
  say($(".score", card), seeing ? scores(camera) : "");
  $(".meter div", card).style.width = percent(seeing && Math.min(camera.score / camera.threshold / 2, 1));
  $(".drift", card).hidden = !camera.drift;
}

// The server draws a frame only when asked, so ask only for those that are on the screen.
async function play(card) {
  while (card.isConnected) {
    const { top, bottom } = card.getBoundingClientRect(), shown = $("img", card);
    const due = card.item.frames && (!card.item.problem || !shown.src);
    if (due && !document.hidden && bottom > 0 && top < innerHeight) {
      const next = Object.assign(new Image(), { alt: "The latest frame, with its heat map" });
      next.src = address(`cameras/${card.item.slug}.jpg?${Date.now()}`);
      const loading = next.decode().then(() => shown.replaceWith(next), () => {});
      await Promise.race([loading, sleep(PATIENCE_MS)]);
    }
    await sleep(FRAME_MS);
  }
}

function showAlarm(card, alarm) {
  const picture = address(`alarms/${alarm.id}.jpg?${alarm.best}`), { lesson } = alarm;
  if ($("img", card).src !== picture) $("img", card).src = $(".view", card).href = picture;
  card.dataset.tone = lesson ? "good" : alarm.on ? "bad" : "";
  say($(".reason", card), reason(alarm.reason));
  say($(".state", card), lesson ? "Taught" : alarm.on ? "Now" : "");
  say($(".name", card), alarm.camera);
  say($(".score", card), scores(alarm));
  const started = new Date(alarm.started);
  const when = started.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  say($(".when", card), alarm.ended ? `${when}, for ${span(new Date(alarm.ended) - started)}` : when);
  $(".effect", card).hidden = !lesson;
  if (lesson && card.lessonTime !== lesson.time) $("tbody", card).replaceChildren(...effect(lesson));
  card.lessonTime = lesson?.time;
  const button = $(".action", card);
  button.disabled = card.busy || !(lesson || alarm.teachable);
  if (card.busy) return;
  say(button, lesson ? "Undo" : alarm.teachable ? "This is normal" : "Too old to teach from");
}

function span(ms) {
  const seconds = Math.max(Math.round(ms / 1000), 1);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// Both sides of a lesson: false alarms should fall, and the catch should hold.
function effect({ before, after, frames }) {
  const flagged = (side) => `${side.flagged} of ${frames}`;
  const heldOut = (side) => `${side.held_out_flagged} of ${side.calibration_images}`;
  const range = ({ false_alarm_range: [low, high] }) => `${(100 * low).toFixed(1)}–${percent(high, 1)}`;
  const promised = after.false_alarm_range[1] < 1; // not by a model with too few held-out images
  return [
    ["This alarm's frames flagged", flagged(before), flagged(after), after.flagged ? "warn" : "good"],
    promised
      ? ["Expected false alarms", range(before), range(after)]
      : ["Held-out false alarms", heldOut(before), heldOut(after)],
    ...Object.entries(after.catch).map(([kind, share]) => [
      `${CHALLENGES[kind] ?? kind} caught`, percent(before.catch[kind]), percent(share),
      share < before.catch[kind] && "warn",
    ]),
  ].map(([heading, was, is, tone]) => {
    const row = document.createElement("tr");
    row.append(Object.assign(document.createElement("th"), { textContent: heading }));
    for (const text of [was, is]) row.insertCell().textContent = text;
    if (tone) row.dataset.tone = tone;
    return row;
  });
}

async function teachOrUndo(card) {
  const { id, best, lesson, reason: why } = card.item;
  const doubt = `The camera seems ${why}. Should a picture like this raise no alarm?`;
  if (!lesson && ["covered", "blurred"].includes(why) && !confirm(doubt)) return;
  card.busy = true;
  say($(".action", card), lesson ? "Undoing…" : "Teaching…");
  say($(".refusal", card), "");
  showAlarm(card, card.item);
  try {
    card.item = await ask(`alarms/${id}/lesson?best=${best}`, { method: lesson ? "DELETE" : "PUT" });
  } catch (error) {
    say($(".refusal", card), error.message);
  }
  card.busy = false;
  changes++;
  showAlarm(card, card.item);
}

function summarise(text, tone, notices) {
  say($("#summary"), text);
  $("#summary").dataset.tone = tone;
  document.title = `${text} · hod-edge`;
  say($("#notice"), notices.filter(Boolean).join("\n"));
  fill($("#cameras"), $("#camera"), cameras, "slug", showCamera, play);
}

async function refresh() {
  const seen = changes;
  const [status, alarms] = await Promise.all([ask("status"), ask(`alarms?count=${count}`)]);
  const { mqtt, storage } = status;
  cameras = status.cameras;
  const alarmed = cameras.filter((camera) => camera.alarm).length;
  const blind = cameras.filter((camera) => camera.problem).length;
  const parts = [alarmed && `${alarmed} in alarm`, blind && `${blind} not watching`].filter(Boolean);
  summarise(parts.join(", ") || "All clear", alarmed ? "bad" : blind ? "warn" : "good", [
    mqtt?.problem && `No MQTT broker. ${mqtt.problem} Events waiting: ${mqtt.waiting}.`,
    storage.problem && `Alarms are not being saved. ${storage.problem}`,
  ]);
  $("#no-cameras").hidden = cameras.length > 0;
  $("#no-alarms").hidden = alarms.length > 0;
  $("#older").hidden = storage.alarms <= count;
  if (seen !== changes) return; // this list is from before a lesson
  fill($("#alarms"), $("#alarm"), alarms, "id", showAlarm, (card) => {
    $(".action", card).onclick = () => teachOrUndo(card);
  });
}

// An old picture must never pass for a live one.
function showNoContact() {
  cameras = cameras.map((camera) => ({ ...camera, state: "unknown", problem: "No contact." }));
  summarise("No contact", "warn", ["The server does not answer. What is shown may be out of date."]);
}

$("#older").onclick = () => (count += PAGE);
for (;;) {
  await refresh().catch(showNoContact);
  await sleep(STATUS_MS);
}
