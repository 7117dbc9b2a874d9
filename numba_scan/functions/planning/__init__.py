"""Planning that primitives share: from arrays of any layout to the problems of a back end."""
