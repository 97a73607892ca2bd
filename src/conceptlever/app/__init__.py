"""The web page on which an expert corrects (intervenes on) a model's concepts.

`server` serves the files in `static/` and the JSON API in `routes`. The routes work on a
`Workspace`, which holds the models, the cases and the saved answers. Needs the `app` extra.
"""
