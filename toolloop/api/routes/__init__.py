"""The handler of each operation in toolloop.api.operations, which has the operation's name."""
