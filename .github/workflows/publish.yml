name: Publish
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
concurrency: pages
jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make browser pdf
        env:
          TORCH: cpu
          CALIBTHESIS_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      - run: cp book/_build/calibthesis.pdf book/_build/html/
      - uses: actions/upload-pages-artifact@v5
        with:
          path: book/_build/html
  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
