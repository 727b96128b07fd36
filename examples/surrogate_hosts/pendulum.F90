! Steps a pendulum by the implicit midpoint rule, with a learned acceleration.
! Compile with -DFORCE_SCRATCH_BYTES=... and -DSLOPE_SCRATCH_BYTES=..., as the headers have them.
program pendulum
    use, intrinsic :: iso_c_binding, only: c_double, c_int, c_int8_t
    implicit none

    abstract interface
        integer(c_int) function exported(input, output, scratch) bind(c)
            import :: c_double, c_int, c_int8_t
            real(c_double), intent(in) :: input(*)
            real(c_double), intent(out) :: output(*)
            integer(c_int8_t), intent(inout) :: scratch(*)
        end function
    end interface
    procedure(exported), bind(c, name="force") :: force
    procedure(exported), bind(c, name="slope") :: slope

    real(c_double), parameter :: half = 0.025_c_double ! of a step
    integer(c_int8_t) :: scratch(max(FORCE_SCRATCH_BYTES, SLOPE_SCRATCH_BYTES))
    real(c_double) :: angle = 1, speed = 0, middle, x(2), a(1), da(2)
    integer :: step, iteration

    do step = 1, 100
        middle = speed ! the speed at the midpoint, by Newton's method
        do iteration = 1, 3
            x = [angle + half * middle, middle]
            if (force(x, a, scratch) /= 0) error stop
            if (slope(x, da, scratch) /= 0) error stop
            middle = middle - (middle - speed - half * a(1)) / (1 - half * (half * da(1) + da(2)))
        end do
        angle = angle + 2 * half * middle
        speed = 2 * middle - speed
        print "(f5.2, f13.9)", 2 * half * step, angle
    end do
end program
