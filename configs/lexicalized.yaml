# A lexicalized PCFG with Witten-Bell backoff, parsing from words. Settings were chosen on the dev split.
extends: mle
model:
  kind: lexicalized
  vertical: 2
  horizontal: 1
  refinements: [tag_parent, base]
  head_rules: english
  backoff: 5
  pruning: 1.0e-4
  fallback: true
data:
  dev:
    path: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
    dependencies: ${PCFG_DATA}/dependency_treebank/wsj_{0160..0179}.dp
  test:
    path: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
    dependencies: ${PCFG_DATA}/dependency_treebank/wsj_{0180..0199}.dp
output: runs/lexicalized
