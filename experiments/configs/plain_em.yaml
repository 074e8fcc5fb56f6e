optima:
  run: {extends: em, training: {restarts: 1}}
  seeds: [0, 1, 2, 3, 4, 5, 6, 7]
palindromes:  # Lari and Young 1990. The sentences are synthetic.
  grammar: |
    S -> 'a' S 'a' [0.2] | 'b' S 'b' [0.2] | 'c' S 'c' [0.2]
    S -> 'a' 'a' [0.15] | 'b' 'b' [0.15] | 'c' 'c' [0.1]
  sentences: 200
  max_length: 16
  run: {model: {kind: pcfg}, optimizer: {kind: em}, training: {epochs: 300, tolerance: 1.0e-7}}
  sizes:  # Nonterminals and preterminals. The first is the least that can express the language.
    - [4, 3]
    - [12, 6]
  seeds: [0, 1, 2, 3, 4, 5, 6, 7]
brackets:  # Pereira and Schabes 1992
  run:
    extends: em
    model: {constraints: brackets}
    optimizer: {smoothing: 1.0e-6}  # Held-out sentences keep a parse.
    data:
      train: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
      test: ${PCFG_DATA}/treebank/combined/wsj_{0160..0199}.mrg
      cleaning: {max_length: 15}
    training: {epochs: 75, restarts: 1}
    evaluation: {likelihood: true}
  shares: [0, 0.25, 0.5, 1]
  seeds: [0, 1, 2]
