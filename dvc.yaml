# Written by `make stages` from params.yaml. Do not edit.
stages:
  fingerprint:  # takes seconds; a chapter reruns only if its own line in the output changes
    cmd: python -m calibthesis.pipeline.stages fingerprint
    deps: [notebooks, src/calibthesis]
    outs:
    - fingerprints.yaml: &kept {cache: false, persist: true}  # git stores it, and DVC leaves it

  fetch:  # data.dvc imports the downloads as data/
    cmd: >-
      calibthesis fetch airfoil bakery boston concrete energy grid_stability insurance mnist
      movie_reviews power protein rf1 speeches translations wine_red wine_white yacht yaz --out
      downloads
    params:
    - src/calibthesis/data/catalogue.yaml: [
      airfoil, bakery, boston, concrete, energy, grid_stability, insurance, mnist,
      movie_reviews, power, protein, rf1, speeches, translations, wine_red, wine_white, yacht,
      yaz]
    outs:
    - downloads: {cache: false}

  calibration:
    cmd: calibthesis chapter calibration --profile default --out .
    deps: [data/boston, data/concrete, data/energy, data/yacht]
    params: [calibration.default, fingerprints.yaml: [calibration]]
    outs:
    - book/chapters/calibration.ipynb: *kept
    - results/calibration/claims.json: *kept
    - results/calibration/provenance.json: *kept
    - results/calibration/tables: *kept
    metrics:
    - results/calibration/metrics.json: *kept
    - results/calibration/verdicts.json: *kept

  quantile:
    cmd: calibthesis chapter quantile --profile default --out .
    deps: [data/boston, data/concrete, data/energy, data/yacht]
    params: [quantile.default, fingerprints.yaml: [quantile]]
    outs:
    - book/chapters/quantile.ipynb: *kept
    - results/quantile/claims.json: *kept
    - results/quantile/provenance.json: *kept
    - results/quantile/tables: *kept
    metrics:
    - results/quantile/metrics.json: *kept
    - results/quantile/verdicts.json: *kept

  lbc:
    cmd: calibthesis chapter lbc --profile default --out .
    deps: [data/airfoil, data/concrete, data/grid_stability, data/insurance, data/power, data/wine_white]
    params: [lbc.default, fingerprints.yaml: [lbc]]
    outs:
    - book/chapters/lbc.ipynb: *kept
    - results/lbc/claims.json: *kept
    - results/lbc/provenance.json: *kept
    - results/lbc/tables: *kept
    metrics:
    - results/lbc/metrics.json: *kept
    - results/lbc/verdicts.json: *kept

  hdr:
    cmd: calibthesis chapter hdr --profile default --out .
    deps: [data/concrete, data/energy, data/power, data/rf1, data/wine_red]
    params: [hdr.default, fingerprints.yaml: [hdr]]
    outs:
    - book/chapters/hdr.ipynb: *kept
    - results/hdr/claims.json: *kept
    - results/hdr/provenance.json: *kept
    - results/hdr/tables: *kept
    metrics:
    - results/hdr/metrics.json: *kept
    - results/hdr/verdicts.json: *kept

  decisions:
    cmd: calibthesis chapter decisions --profile default --out .
    deps: [data/bakery, data/power, data/protein, data/yaz]
    params: [decisions.default, fingerprints.yaml: [decisions]]
    outs:
    - book/chapters/decisions.ipynb: *kept
    - results/decisions/claims.json: *kept
    - results/decisions/provenance.json: *kept
    - results/decisions/tables: *kept
    metrics:
    - results/decisions/metrics.json: *kept
    - results/decisions/verdicts.json: *kept

  softmoe:
    cmd: calibthesis chapter softmoe --profile default --out .
    deps: [data/mnist, data/movie_reviews]
    params: [softmoe.default, fingerprints.yaml: [softmoe]]
    outs:
    - book/chapters/softmoe.ipynb: *kept
    - results/softmoe/claims.json: *kept
    - results/softmoe/provenance.json: *kept
    - results/softmoe/tables: *kept
    metrics:
    - results/softmoe/metrics.json: *kept
    - results/softmoe/verdicts.json: *kept

  scoring:
    cmd: calibthesis chapter scoring --profile default --out .
    deps: [data/grid_stability, data/mnist, data/protein, data/wine_white]
    params: [scoring.default, fingerprints.yaml: [scoring]]
    outs:
    - book/chapters/scoring.ipynb: *kept
    - results/scoring/claims.json: *kept
    - results/scoring/provenance.json: *kept
    - results/scoring/tables: *kept
    metrics:
    - results/scoring/metrics.json: *kept
    - results/scoring/verdicts.json: *kept

  language:
    cmd: calibthesis chapter language --profile default --out .
    deps: [data/bakery, data/movie_reviews, data/rf1, data/speeches, data/translations]
    params: [language.default, fingerprints.yaml: [language]]
    outs:
    - book/chapters/language.ipynb: *kept
    - results/language/claims.json: *kept
    - results/language/provenance.json: *kept
    - results/language/tables: *kept
    metrics:
    - results/language/metrics.json: *kept
    - results/language/verdicts.json: *kept

  alignment:
    cmd: calibthesis chapter alignment --profile default --out .
    deps: [data/movie_reviews]
    params: [alignment.default, fingerprints.yaml: [alignment]]
    outs:
    - book/chapters/alignment.ipynb: *kept
    - results/alignment/claims.json: *kept
    - results/alignment/provenance.json: *kept
    - results/alignment/tables: *kept
    metrics:
    - results/alignment/metrics.json: *kept
    - results/alignment/verdicts.json: *kept

  benchmarks:
    cmd: make bench
    frozen: true
    outs:
    - results/benchmarks: *kept

plots:  # each metric's mean, by method
- results/calibration/tables/toy.csv:
    template: src/calibthesis/pipeline/curves.json
    x: dataset
    y: value
- results/quantile/tables/frontier.csv:
    template: src/calibthesis/pipeline/curves.json
    x: label
    y: value
- results/quantile/tables/theorem.csv:
    template: src/calibthesis/pipeline/curves.json
    x: rows
    y: value
- results/lbc/tables/small.csv:
    template: src/calibthesis/pipeline/curves.json
    x: dataset
    y: value
- results/hdr/tables/scales.csv:
    template: src/calibthesis/pipeline/curves.json
    x: targets
    y: value
- results/decisions/tables/optimisation.csv:
    template: src/calibthesis/pipeline/curves.json
    x: surrogate
    y: value
- results/softmoe/tables/choices.csv:
    template: src/calibthesis/pipeline/curves.json
    x: dataset
    y: value
- results/scoring/tables/real.csv:
    template: src/calibthesis/pipeline/curves.json
    x: dataset
    y: value
- results/language/tables/map.csv:
    template: src/calibthesis/pipeline/curves.json
    x: setting
    y: value
- results/alignment/tables/steered.csv:
    template: src/calibthesis/pipeline/curves.json
    x: dataset
    y: value
