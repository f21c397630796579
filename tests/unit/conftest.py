"""The unit tier: no cluster, and no real waiting."""

import freezegun

# freezegun reads every attribute of every module. That would make the lazy `kubernetes` package
# import all its models, which fails under a fake datetime and leaves the clock frozen.
freezegun.configure(extend_ignore_list=["kubernetes"])
