// Which page the address names.

import { fill } from "./dom.js";
import { doctorPage } from "./pages/doctor.js";
import { groupPage } from "./pages/group.js";
import { letterCountsPage, lettersPage } from "./pages/letters.js";
import { groupsPage, topicsPage } from "./pages/lists.js";
import { messagesPage } from "./pages/messages.js";
import { overviewPage } from "./pages/overview.js";
import { sendPage } from "./pages/send.js";
import { timelinePage } from "./pages/timeline.js";
import { topicPage } from "./pages/topic.js";
import { empty } from "./parts.js";

/**
 * @param {string} route
 * @param {URLSearchParams} query
 */
function page(route, query) {
  const [section, name] = route.split("/").map(decodeURIComponent);
  switch (section) {
    case "":
      return overviewPage();
    case "topics":
      return name ? topicPage(name) : topicsPage();
    case "groups":
      return name ? groupPage(name) : groupsPage();
    case "messages":
      return name ? timelinePage(name, query.get("topic")) : messagesPage(query);
    case "send":
      return sendPage(query.get("topic") ?? "");
    case "dead-letters":
      return name ? lettersPage(name) : letterCountsPage();
    case "doctor":
      return doctorPage(query.get("topic") ?? "");
    default:
      throw new URIError(section);
  }
}

function show() {
  const [route, query] = location.hash.slice(2).split("?");
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  for (const link of document.querySelectorAll("nav a:not(.brand)")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${route.split("/")[0]}` ? "page" : null;
  }
  try {
    fill(main, page(route, new URLSearchParams(query)));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
    fill(main, empty("There is no such page", "Choose one from the menu."));
  }
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · ringmq`;
}

addEventListener("hashchange", show);
show();
