// Thumbs up and down for a turn that the server has recorded. A thumb shows as pressed once the server has stored it.

import { sendRating } from "./api.js";
import { save, session } from "./conversation.js";
import { button, element } from "./dom.js";

const LABELS = { up: "👍 Right", down: "👎 Wrong" };
// A poem, or a reply with text left out, is not right or wrong.
const OTHER_LABELS = { up: "👍 Helpful", down: "👎 Not helpful" };

export function thumbs(turn) {
  const { turnId, action, cause, shadow, risk } = turn.outcome;
  const judged = risk !== null && (shadow || (action !== "abstain" && cause !== "trimmed"));
  const problem = Object.assign(element("p", "problem"), { role: "alert" });
  const buttons = Object.entries(judged ? LABELS : OTHER_LABELS).map(([value, label]) =>
    Object.assign(button(label, () => rate(value)), { value }),
  );
  const show = () => buttons.forEach((each) => (each.ariaPressed = each.value === turn.rating));
  let sent = Promise.resolve();

  // One after another, so that the last click is the last that the server hears.
  function rate(rating) {
    sent = sent.then(async () => {
      try {
        await sendRating(turnId, rating, session.key);
        turn.rating = rating;
        problem.textContent = "";
        save();
      } catch (error) {
        problem.textContent = `Your rating was not saved. ${error.message}`;
      }
      show();
    });
  }

  show();
  return Object.assign(element("div", "thumbs", ...buttons, problem), { role: "group", ariaLabel: "Rate this reply" });
}
