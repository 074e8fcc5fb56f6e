# The settings of WSJ10, unchanged. Each model is scored on the sentences that it learns from.
corpora:
  English (UD): ${PCFG_DATA}/ud_en_ewt/*.conllu
  German (UD): ${PCFG_DATA}/ud_de_gsd/*.conllu
  Chinese (UD): ${PCFG_DATA}/ud_zh_gsd_r1.4/*.conllu
  Japanese (Keyaki): ${PCFG_DATA}/keyaki/trees
  Biomedical (CRAFT): ${PCFG_DATA}/craft/train
runs:
  CCM: {extends: ccm}
  DMV: {extends: dmv}
  DMV, left first: {extends: dmv, model: {order: left_first}}
  DMV+CCM: {extends: dmv_ccm}
  DMV+CCM, smoothing 10 and 50: {extends: dmv_ccm, optimizer: {constituent: 10, distituent: 50}}
craft:  # Why does the joint model lose there?
  train: ${PCFG_DATA}/craft/train
  held_out: ${PCFG_DATA}/craft/dev
  runs: [CCM, DMV+CCM]
  finite_verbs: [VBD, VBP, VBZ, MD]
