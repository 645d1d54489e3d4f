"""Out into the world: the Hub, the web app, exports, and the authors' files."""
