// Runs once for each tab's answer, with Gradio's `element`, `trigger` and `watch`.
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

const wipe = () => element.style.setProperty("--at", `${element.querySelector("input")?.value ?? 50}%`);
element.addEventListener("input", wipe);
watch("value", wipe);
