package schema

// Groups is the collection of each group's rate and throttle.
const Groups = "groups"

// GroupLine is the index of Signals that has what each group has ready, in claim order.
const GroupLine = "group_line"
