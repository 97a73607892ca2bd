"""The expert's page: a JSON API, and static files that use it. Needs the `app` extra."""
