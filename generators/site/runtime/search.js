// Appended to the theme's search worker, so that it finds rule ids.
{
  const { Index, TokenSet } = self.lunr;

  // lunr merges the nodes of its word graph by a key that runs letters and node numbers together.
  // Digits make two keys alike, so words are lost or invented, and a search that meets one fails.
  TokenSet.prototype.toString = function () {
    const edges = Object.keys(this.edges).sort().map((letter) => [letter, this.edges[letter].id]);
    return JSON.stringify([this.final, edges]);
  };

  // CONN-1 is searched as two prefixes, which CONN-13 has too. The rule of that id goes first.
  const search = Index.prototype.search;
  Index.prototype.search = function (query) {
    const [id] = query.toLowerCase().match(/[a-z]+-\d+/) ?? [];
    const hits = search.call(this, query);
    for (const hit of hits) if (id && hit.ref.endsWith(`#${id}`)) hit.score *= 1000;
    return hits;
  };
}
