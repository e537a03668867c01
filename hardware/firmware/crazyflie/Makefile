# make CRAZYFLIE_BASE=path/to/crazyflie-firmware          builds build/cf2.bin
# make CRAZYFLIE_BASE=path/to/crazyflie-firmware cload    flashes it
CRAZYFLIE_BASE ?= ../crazyflie-firmware
override CRAZYFLIE_BASE := $(abspath $(CRAZYFLIE_BASE))
OOT := $(CURDIR)

ifneq ($(words $(CURDIR) $(CRAZYFLIE_BASE)),2)
$(error The Crazyflie's build cannot work in a path with spaces. Move this folder, or the firmware's)
endif
ifeq ($(wildcard $(CRAZYFLIE_BASE)/tools/make/oot.mk),)
$(error $(CRAZYFLIE_BASE) is not a checkout of crazyflie-firmware. Give one, 2025.12 or later, as CRAZYFLIE_BASE)
endif

.DEFAULT_GOAL := all
include $(CRAZYFLIE_BASE)/tools/make/oot.mk

# By itself it would flash whatever was built last.
cload: all
