# Each rule system below, and each finite language {a^n b^n: n <= depth}, enters the class once for every
# value of p, with q = 1 - p. A grammar's prior halves with each of its rules.
systems:
  a^n b^n: "S -> 'a' S 'b' [{p}] | 'a' 'b' [{q}]"
  a^n b^m: "S -> 'a' S [{p}] | 'a' B [{q}]\nB -> 'b' B [{p}] | 'b' [{q}]"
  nested: "S -> A S [{p}] | A [{q}]\nA -> 'a' S 'b' [0.25] | 'a' 'b' [0.75]"
  any string: "S -> A S [{p}] | A [{q}]\nA -> 'a' [0.5] | 'b' [0.5]"
deepest: 20
probabilities: [0.25, 0.5, 0.75]
truth: a^n b^n, p=0.5
sizes: [100, 1000, 10000]
seeds: [0, 1, 2]
