// Text enters the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function button(label, onclick) {
  return Object.assign(element("button", "", label), { type: "button", onclick });
}

// A function that makes a change inside `box`, and keeps its end in view unless the reader has scrolled up.
export function follower(box) {
  let following = true;
  let top = 0;
  return (change, { jump = false } = {}) => {
    if (box.scrollTop < top) following = false;
    if (jump || box.scrollHeight - box.scrollTop - box.clientHeight < 2) following = true;
    change();
    if (following) box.scrollTop = box.scrollHeight;
    top = box.scrollTop;
  };
}
