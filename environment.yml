# For conda users: conda env create -f environment.yml, activate it, then dvc repro.
name: calibthesis
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - beautifulsoup4
  - charset-normalizer
  - dvc=3.67
  - ipykernel
  - jinja2
  - joblib
  - jupyter-book=1.0.4
  - jupyterlab
  - jupytext
  - make
  - matplotlib-base
  - numpy=2.4
  - openpyxl
  - pandas=2.3
  - papermill
  - pip
  - pyarrow
  - python-calamine
  - pytorch=2.13
  - safetensors
  - scikit-learn=1.9
  - scipy=1.17
  - seaborn-base
  - tqdm
  - pip:
      - -e .[book,cluster,language]
