"""Honest trees and forests: the grower, its split rules, and little bags."""
