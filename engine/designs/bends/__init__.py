"""Whether, and how, the response to one continuous treatment departs from a line."""
