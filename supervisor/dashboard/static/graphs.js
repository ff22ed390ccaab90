// A drawing that is larger than its frame shows the node that a run is at, or else the start.
"use strict";

for (const frame of document.querySelectorAll(".drawing")) {
  let shown;
  const follow = () => {
    const node = frame.querySelector(".current") ?? frame.querySelector(".node");
    if (node.dataset.node === shown) return;
    shown = node.dataset.node;
    const [inner, outer] = [node, frame].map((part) => part.getBoundingClientRect());
    frame.scrollBy(
      (inner.left + inner.right - outer.left - outer.right) / 2,
      (inner.top + inner.bottom - outer.top - outer.bottom) / 2,
    );
  };
  follow();
  new MutationObserver(follow).observe(frame, { childList: true, subtree: true });
}
