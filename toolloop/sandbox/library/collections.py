__all__ = ["OrderedDict"]

OrderedDict = dict
