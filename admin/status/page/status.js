// The server draws the page. This swaps a new drawing in, and says so when none comes.
async function refresh() {
  if (!document.hidden) {
    let answered = false;
    try {
      // Not the page's own URL, which may hold a password that fetch refuses.
      const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const [shown, drawn] = [document, page].map((d) => d.querySelector("main"));
      answered = response.ok && drawn !== null;
      // A remedy that is being copied stays put.
      if (answered && getSelection().isCollapsed && !shown.isEqualNode(drawn)) {
        shown.replaceWith(drawn);
        document.title = page.title;
      }
    } catch {
      // answered says it
    }
    document.getElementById("lost").hidden = answered;
  }
  setTimeout(refresh, 2000);
}

setTimeout(refresh, 2000);
