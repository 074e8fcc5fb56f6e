runs:
  CCM: {extends: ccm}
  DMV: {extends: dmv}
  DMV+CCM: {extends: dmv_ccm}
  DMV+CCM, sides interleaved: {extends: dmv_ccm, model: {order: interleaved}}
  CCM, induced classes:
    extends: ccm
    model: &induced {tags: induced, class_text: "${PCFG_DATA}/treebank/combined"}
  DMV, induced classes: {extends: dmv, model: *induced}
  DMV+CCM, induced classes: {extends: dmv_ccm, model: *induced}
published:  # Klein and Manning 2004, on 7,422 sentences
  left branching: {f1: 28.7}
  right branching: {f1: 61.7}
  upper bound: {f1: 88.1}
  next word head: {directed: 33.6}
  previous word head: {directed: 24.0}
  CCM: {f1: 71.9}
  DMV: {f1: 52.1, directed: 43.2}
  DMV+CCM, sides interleaved: {f1: 77.6, directed: 47.5}
