"""The experiments behind the chapters, one package each, and ``shared``. Internal.

In each package ``study`` runs the trials and returns tidy rows, ``figures`` draws them, and
``claims`` says what they must show. ``own_method`` sets a reader's estimator beside those rows.
"""
