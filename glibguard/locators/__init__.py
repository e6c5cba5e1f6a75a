"""Locators find the answer in a reply."""

from glibguard.locators.base import Location, Locator
from glibguard.locators.choices import ChoiceLocator
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.locators.llm import MISTRAL_EXTRACTOR, LLMLocator

__all__ = ["MISTRAL_EXTRACTOR", "ChoiceLocator", "HeuristicLocator", "LLMLocator", "Location", "Locator"]
