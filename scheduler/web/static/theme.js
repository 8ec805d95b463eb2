// Light or dark. This is no module, so it runs before the first paint and the theme does not flash.
{
  const { dataset } = document.documentElement;
  dataset.theme = localStorage.getItem("scheduler-theme") ?? "";
  document.addEventListener("click", ({ target }) => {
    if (!target.closest("#theme")) return;
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("scheduler-theme", (dataset.theme = dark ? "light" : "dark"));
  });
}
