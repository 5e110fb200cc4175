#![cfg_attr(fuzzing, no_main)]

lodger_fuzz::target!(host_name);
