/* Arm's MPS2 board with a Cortex-M4. The weights stay in the first region, with the code. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM : ORIGIN = 0x20000000, LENGTH = 64K
}
