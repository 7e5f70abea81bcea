"""The web app, its API and the browser extension."""
