# How many definitions the templates make, beside the one in crds/.
definitions: 36
colour: red
image: test.local/busybox:1
# Has kubectl.
hookImage: test.local/kubectl:1
