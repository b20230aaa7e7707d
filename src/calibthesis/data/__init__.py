"""The book's data. Internal.

- ``catalogue``: each data set's source, licence and checksums.
- ``fetch``: downloads, checks and caches its files.
- ``load``, ``joint``, ``images``, ``text``: read tables, multi-target tables, images and text.
- ``pretrained``: models from the Hugging Face hub or a folder.
- ``synthetic``: regression problems with a known distribution.
- ``forecasters``: simulated forecasts, true or with a known fault.
- ``hard_cases``: simulated cases in which a verdict or a comparison is easily wrong.
"""
