# `make` builds firmware.bin, which belongs at 0x08000000. `make replay.elf` builds the program that measures the policy.
CROSS ?= arm-none-eabi-
TARGET_FLAGS := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
C_FLAGS := -std=c99 -O2 -fno-math-errno -ffunction-sections -fdata-sections -Wall -Wextra -Wdouble-promotion
LINK_FLAGS := -nostartfiles --specs=nano.specs -T stm32f405.ld -Wl,--gc-sections

firmware.bin: firmware.elf
	$(CROSS)objcopy -O binary $< $@

firmware.elf: main.o board.o link.o flight.o
replay.elf: replay.o
firmware.elf replay.elf: startup.o robo_rl_policy.o stm32f405.ld
	$(CROSS)gcc $(TARGET_FLAGS) $(LINK_FLAGS) $(filter %.o,$^) -lm -o $@

%.o: %.c $(wildcard *.h)
	$(CROSS)gcc $(TARGET_FLAGS) $(C_FLAGS) $(EXTRA_CFLAGS) -c $< -o $@

.PHONY: clean
clean:
	rm -f *.o *.elf *.bin
