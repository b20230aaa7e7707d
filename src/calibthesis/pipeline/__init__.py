"""Runs the book's chapters, and records what they find. Internal.

================  ====================================================================
``project``       Where the notebooks and their parameters are
``parameters``    Checks those parameters before any work
``stages``        ``dvc.yaml``, and which chapters are out of date
``workspace``     A copy of the sources, in which DVC runs another profile
``runner``        Executes one notebook through papermill
``report``        ``Chapter``, through which a notebook publishes its results
``studies``       A function that returns tables, and the key of what it depends on
``patches``       Refuses changes to the package in memory, which no key would notice
``store``         Studies' tables on disk
``provenance``    The command, versions, hardware and data behind a chapter's results
``estimates``     Means, paired differences and ratios, with confidence intervals
``claims``        Superiority and equivalence tests, and their verdicts
``verdicts``      The files and the boxes that show those verdicts
``trials``        Runs a chapter's function calls in parallel, and caches the results
``workers``       The local process pool, or a Dask cluster
``hardware``      The processor's name, and the instructions that libraries may use
``fingerprint``   A hash of the code that a chapter or a trial can reach
``scopes``        Alpha-renaming, which keeps local variables' names out of that hash
``verify``        Recomputes a published chapter
``spotcheck``     Recomputes a random sample of its rows
``agreement``     Compares two runs' results
``page``          Renders one chapter as a single HTML file
``lab``           Opens a reader's copy of a chapter in JupyterLab
``prose``         Fills in that copy's prose as its cells run
``browser``       Opens the book in Chromium, and prints it to PDF
================  ====================================================================
"""
