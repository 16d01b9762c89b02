"""Chats to ids and loss masks: layouts, templates, and finding the assistant's turns in what a template wrote."""
