// The site's search, in place of the theme's worker, whose messages it speaks.
//
// The theme's engine splits text into words and reads "-", "+" and ":" as operators, so it cannot
// find --certfile, https:// or CONN-1. The site is small enough to scan for each term as it is typed.
{
  const [SETUP, READY, QUERY, RESULT] = [0, 1, 2, 3];
  const MOST_TERMS = 12, LONGEST_QUERY = 300, TEASER_BEFORE = 60, TEASER_LENGTH = 260;
  // What a match is worth: a whole word, the start of one, and the middle of one.
  const [WHOLE, START, INSIDE] = [1, 0.3, 0.1];
  const TITLE_WEIGHT = 4, PHRASE_WEIGHT = 3, PAGE_WEIGHT = 1.5, NAME_WEIGHT = 100;
  const FLAGS_PAGE = "reference/commands.html", FLAGS_PAGE_WEIGHT = 4;
  const FILLERS = new Set("a an can do does how i is my of the to what when why".split(" "));
  const WORD = /[\p{L}\p{N}]/u, WORD_GOES_ON = /^[-_]?[\p{L}\p{N}]/u;

  let sections = [], everything = "";
  const pages = new Map();

  const ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&" };
  const plain = (html) =>
    html.replace(/<\/?code>/g, "").replace(/<[^>]*>/g, " ").replace(/\s+/g, " ").trim()
      .replace(/&(lt|gt|amp);/g, (entity) => ENTITIES[entity]);
  const escaped = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);
  const folded = (text) => text.replace(/\p{Lu}/gu, (letter) => letter.toLowerCase()[0]);

  function load(docs) {
    sections = docs.map((doc) => {
      const [title, text] = [plain(doc.title), plain(doc.text)];
      const page = doc.location.split("#")[0];
      const tags = doc.location === page ? doc.tags : undefined;
      // What it is the first result for: a rule's id, or a page's commands and its title.
      const names = [...(tags ?? []), ...(title.match(/^[A-Z]+-\d+(?= )/) ?? [])];
      if (doc.location === page) names.push(title);
      return {
        location: doc.location, page, title, text, tags, names: names.map(folded),
        foldedTitle: folded(title), foldedText: folded(text),
      };
    });
    for (const section of sections) if (!pages.has(section.page)) pages.set(section.page, section);
    everything = sections.map((each) => `${each.foldedTitle} ${each.foldedText}`).join(" ");
  }

  function matches(text, term) {
    const startsAsWord = term[0] === "-" || WORD.test(term[0]), endsAsWord = WORD.test(term.at(-1));
    const found = [];
    for (let at = text.indexOf(term); at >= 0; at = text.indexOf(term, at + term.length)) {
      const end = at + term.length;
      if (startsAsWord && WORD.test(text[at - 1] ?? "")) {
        if (term.length > 3) found.push({ at, end, worth: INSIDE });
      } else {
        const goesOn = endsAsWord && WORD_GOES_ON.test(text.slice(end, end + 2));
        found.push({ at, end, worth: goesOn ? START : WHOLE });
      }
    }
    return found;
  }

  const occurs = (term) => matches(everything, term).length > 0;

  // A word that is nowhere is cut down to its longest start that is somewhere. If that has marks in
  // it, the rest is the user's own value, as in "--port=1", "https://host" or a form of a case.
  // Otherwise the rest is a name too, as in "client.flush".
  function parts(word) {
    if (!word || occurs(word)) return word ? [word] : [];
    const cuts = [...word.matchAll(/(?<=[\p{L}\p{N}])[^\p{L}\p{N}]|(?<=\/)[^/]/gu)];
    const head = cuts.map(({ index }) => word.slice(0, index)).findLast(occurs);
    if (head && /[^\p{L}\p{N}]/u.test(head)) return [head];
    const [first = word, ...rest] = word.match(/[\p{L}\p{N}]+/gu) ?? [];
    return [first, ...rest].map((each) => {
      const stem = each.replace(/(?<=...)(s|es|ed|ing)$/, "");
      return occurs(each) || !occurs(stem) ? each : stem;
    });
  }

  function termsOf(query) {
    const words = folded(query.slice(0, LONGEST_QUERY).normalize("NFC"))
      .replace(/[–—]/g, "--") // as a phone's keyboard writes two hyphens
      .replace(/[‘’]/g, "'")
      .split(/\s+/)
      .map((word) => word.replace(/^["'`“(\[]+|(["'`”()\],.;?!*]|(?<!:):(?!:))+$/g, "") || word);
    return [...new Set(words.slice(0, MOST_TERMS).flatMap(parts))].slice(0, MOST_TERMS);
  }

  // More matches count for less and less, and for less in a long text.
  function worthIn(text, term, usualLength) {
    const found = matches(text, term);
    const best = found.reduce((most, each) => Math.max(most, each.worth), 0);
    const count = found.filter((each) => each.worth === best).length;
    return (best * count) / (count + 0.5 + (0.5 * text.length) / usualLength);
  }

  const worth = (section, term) =>
    TITLE_WEIGHT * worthIn(section.foldedTitle, term, 20) + worthIn(section.foldedText, term, 1000);

  function ranked(terms) {
    const worths = terms.map((term) => sections.map((section) => worth(section, term)));
    const counts = worths.map((each) => each.filter(Boolean).length);
    const rarities = terms.map((term, index) =>
      FILLERS.has(term) ? 0.01 : Math.log(1 + sections.length / (1 + counts[index])));
    const phrase = terms.join(" ");
    const ruleIds = terms.flatMap((term) => term.match(/^[a-z]+-\d+(?=$|\/)/) ?? []);
    const hits = sections.map((section, place) => {
      let score = 0, covered = 0;
      terms.forEach((term, index) => {
        score += rarities[index] * worths[index][place];
        if (worths[index][place]) covered += rarities[index];
      });
      if (terms.length > 1) score *= 1 + PHRASE_WEIGHT * worth(section, phrase);
      if (section.location === section.page) score *= PAGE_WEIGHT;
      if (section.page === FLAGS_PAGE && phrase.includes("--")) score *= FLAGS_PAGE_WEIGHT;
      if (section.names.includes(phrase) || ruleIds.includes(section.names[0])) {
        score = (score + 1) * NAME_WEIGHT;
        covered = rarities.reduce((sum, each) => sum + each);
      }
      return { section, covered, score: score * covered ** 2 };
    });
    const most = Math.max(...hits.map((hit) => hit.covered));
    return hits.filter((hit) => hit.covered > most / 2).sort((a, b) => b.score - a.score);
  }

  function marked(text, terms) {
    const found = terms.flatMap((term) => matches(folded(text), term));
    let html = "", done = 0;
    for (const { at, end } of found.sort((a, b) => a.at - b.at || b.end - a.end)) {
      if (at < done) continue;
      html += `${escaped(text.slice(done, at))}<mark>${escaped(text.slice(at, end))}</mark>`;
      done = end;
    }
    return html + escaped(text.slice(done));
  }

  // The text around the best match of a term that the title does not show, or else its start.
  function teaser({ text, foldedText, foldedTitle }, terms) {
    const unseen = terms.filter((term) => !matches(foldedTitle, term).length);
    const found = unseen.flatMap((term) => matches(foldedText, term));
    const size = ({ at, end, worth }) => worth * (end - at);
    const at = found.sort((a, b) => size(b) - size(a))[0]?.at ?? 0;
    const start = at > TEASER_BEFORE ? text.lastIndexOf(" ", at - TEASER_BEFORE) + 1 : 0;
    const end = text.indexOf(" ", start + TEASER_LENGTH);
    const shown = marked(text.slice(start, end < 0 ? undefined : end), terms);
    return shown && `<p>${start ? "… " : ""}${shown}${end < 0 ? "" : " …"}</p>`;
  }

  function item(section, score, terms) {
    const has = (term) => !score || worth(section, term) > 0;
    return {
      location: section.location, tags: section.tags, score,
      title: marked(section.title, terms), text: teaser(section, terms),
      terms: Object.fromEntries(terms.map((term) => [term, has(term)])),
    };
  }

  // A list for each page, best first. The theme needs the page itself in each.
  function search(query) {
    const terms = termsOf(query), groups = new Map();
    for (const { section, score } of ranked(terms)) {
      if (!groups.has(section.page)) groups.set(section.page, []);
      groups.get(section.page).push(item(section, score, terms));
    }
    for (const [page, items] of groups) {
      if (!items.some((each) => each.location === page)) items.push(item(pages.get(page), 0, terms));
    }
    return [...groups.values()];
  }

  addEventListener("message", ({ data: { type, data } }) => {
    if (type === SETUP) {
      load(data.docs);
      postMessage({ type: READY });
    } else if (type === QUERY) {
      postMessage({ type: RESULT, data: { items: search(data) } });
    }
  });
}
