"""What each substitute does with traced values. A rule has the name and the parameters of the
function that it stands for, and its module is imported when it is first needed."""
