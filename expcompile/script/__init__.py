"""A plan as bash: quoting, the Jinja templates, and previews."""
