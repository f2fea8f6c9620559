// Which page the address names.

import { call, NotSignedIn, remember } from "./api.js";
import { fill } from "./dom.js";
import { dlqCountsPage, dlqPage } from "./pages/dlq.js";
import { doctorPage } from "./pages/doctor.js";
import { groupPage } from "./pages/group.js";
import { groupsPage, topicsPage } from "./pages/lists.js";
import { loginPage } from "./pages/login.js";
import { messagesPage } from "./pages/messages.js";
import { overviewPage } from "./pages/overview.js";
import { quotasPage } from "./pages/quotas.js";
import { sendPage } from "./pages/send.js";
import { timelinePage } from "./pages/timeline.js";
import { topicPage } from "./pages/topic.js";
import { empty } from "./parts.js";

const signOut = /** @type {HTMLButtonElement} */ (document.querySelector("nav button"));
/**
 * Null until the user has signed in.
 * @type {import("./api.js").Schemas["Session"] | null}
 */
let session = null;

/**
 * @param {string} route
 * @param {URLSearchParams} query
 */
function page(route, query) {
  const [section, name] = route.split("/").map(decodeURIComponent);
  if (!session) return loginPage(begin);
  switch (section) {
    case "":
      return session.sees_cluster ? overviewPage() : topicsPage();
    case "topics":
      return name ? topicPage(name) : topicsPage();
    case "groups":
      return name ? groupPage(name) : groupsPage();
    case "messages":
      return name ? timelinePage(name, query.get("topic")) : messagesPage(query);
    case "send":
      return sendPage(query.get("topic") ?? "");
    case "dead-letters":
      return name ? dlqPage(name) : dlqCountsPage();
    case "quotas":
      return quotasPage();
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

async function begin() {
  // After any other failure, each page says what is wrong.
  session = await call("GET", "session").catch((error) =>
    error instanceof NotSignedIn ? null : { sees_cluster: true },
  );
  signOut.hidden = !session?.user;
  signOut.textContent = `Sign out ${session?.user}`;
  show();
}

signOut.onclick = () => {
  remember(null);
  begin();
};
addEventListener("signedout", begin);
await begin();
addEventListener("hashchange", show);
