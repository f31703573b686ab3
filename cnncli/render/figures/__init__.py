"""Figures: panels with titles and legends, laid out on a page that Matplotlib draws."""

from cnncli.render import plotting as plotting
