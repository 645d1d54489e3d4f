// Runs once for each tab's answer, with Gradio's `element` and `trigger`.
element.addEventListener("click", ({ target, offsetX, offsetY }) => {
  const { view, photoSlot } = target.dataset;
  if (view) {
    trigger("select", { index: [+view, offsetX / target.clientWidth, offsetY / target.clientHeight], value: null });
  } else if (photoSlot) {
    const modality = element.closest("[role=tabpanel]").querySelectorAll(".modality")[photoSlot];
    modality.value = "rgb";
    modality.dispatchEvent(new Event("change"));
  }
});

element.addEventListener("input", ({ target }) => target.closest(".wipe").style.setProperty("--at", `${target.value}%`));
