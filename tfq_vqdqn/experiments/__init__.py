"""Configs, and what is made from them: runs, studies, searches and exports."""
