format: jb-book
root: index
parts:
  - caption: Opening
    chapters:
      - file: introduction
  - caption: Chapters
    numbered: 1
    chapters:
      - file: chapters/calibration
      - file: chapters/quantile
      - file: chapters/lbc
      - file: chapters/hdr
      - file: chapters/decisions
      - file: chapters/softmoe
      - file: chapters/scoring
      - file: chapters/language
      - file: chapters/alignment
  - caption: Findings
    chapters:
      - file: conclusion
      - file: claims
      - file: departures
      - file: sources
      - file: glossary
  - caption: Manual
    chapters:
      - file: your-data
      - file: verdicts
      - file: classes
      - file: series
      - file: paths
      - file: pruning
      - file: language-models
      - file: comparing
      - file: files
      - file: tables
      - file: library
      - file: pipeline
      - file: benchmarks
      - file: api
        sections:
          - file: api/forecasts
          - file: api/reports
          - file: api/metrics
          - file: api/recalibrate
          - file: api/quantile
          - file: api/lbc
          - file: api/parametric
          - file: api/hdr
          - file: api/decisions
          - file: api/softmoe
          - file: api/plots
          - file: api/scoring
          - file: api/language
      - file: data
      - file: contributing
      - file: references
